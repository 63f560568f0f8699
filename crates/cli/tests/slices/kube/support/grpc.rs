//! As much of protobuf and gRPC as kubelet's part needs. It shares no code with the agent's, and sends the socket's
//! path as the authority, as kubelet does and no HTTP/2 library would.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use loona_hpack::{Decoder, Encoder};

use crate::support::DEADLINE;

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

#[derive(Clone, Debug, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn varint(bytes: &mut &[u8]) -> usize {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0).unwrap()).unwrap();
    digits.iter().rev().fold(0, |value, digit| value << 7 | usize::from(digit & 0x7F))
}

impl Message {
    fn varint(mut self, value: usize) -> Self {
        self.0.push(value as u8 & 0x7F | if value > 0x7F { 0x80 } else { 0 });
        if value > 0x7F { self.varint(value >> 7) } else { self }
    }

    pub fn number(self, field: usize, value: usize) -> Self {
        self.varint(field << 3).varint(value)
    }

    pub fn with(self, field: usize, value: impl AsRef<[u8]>) -> Self {
        let Self(head) = self.varint(field << 3 | 2).varint(value.as_ref().len());
        Self([&head, value.as_ref()].concat())
    }

    pub fn with_all(self, field: usize, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.with(field, value))
    }

    /// A number is given as its digits.
    pub fn all(&self, field: usize) -> Vec<Self> {
        let (mut rest, mut found) = (&self.0[..], Vec::new());
        while !rest.is_empty() {
            let (key, number) = (varint(&mut rest), varint(&mut rest));
            let value = if key & 7 == 2 { rest.split_off(..number).unwrap().into() } else { number.to_string().into() };
            found.extend((key >> 3 == field).then_some(Self(value)));
        }
        found
    }

    pub fn one(&self, field: usize) -> Self {
        self.all(field).pop().unwrap_or_default()
    }

    pub fn texts(&self, field: usize) -> Vec<String> {
        self.all(field).into_iter().map(|text| String::from_utf8(text.0).unwrap()).collect()
    }

    pub fn text(&self, field: usize) -> String {
        self.texts(field).concat()
    }
}

pub struct Connection {
    socket: UnixStream,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    authority: String,
    stream: u32,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
    data: Vec<u8>,
}

impl Connection {
    fn new(socket: UnixStream, authority: String) -> io::Result<Self> {
        socket.set_read_timeout(Some(DEADLINE))?;
        let (encoder, decoder, headers, data) = (Encoder::new(), Decoder::new(), Vec::new(), Vec::new());
        let mut connection = Self { socket, encoder, decoder, authority, stream: 0, headers, data };
        // Windows so large that they never have to be opened again.
        connection.frame(SETTINGS, 0, &[0, 4, 0x40, 0, 0, 0])?;
        connection.frame(WINDOW_UPDATE, 0, &[0x40, 0, 0, 0]).map(|()| connection)
    }

    pub fn to(path: &Path) -> io::Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        socket.write_all(PREFACE)?;
        Self::new(socket, path.to_str().unwrap().replace('/', "%2F"))
    }

    fn frame(&mut self, kind: u8, flags: u8, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        let stream = if kind == SETTINGS { 0 } else { self.stream };
        self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat())
    }

    fn send_headers(&mut self, flags: u8, headers: &[(&str, &str)]) -> io::Result<()> {
        let block = self.encoder.encode(headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        self.frame(HEADERS, END_HEADERS | flags, &block)
    }

    fn send(&mut self, flags: u8, message: &Message) -> io::Result<()> {
        self.frame(DATA, flags, &[&[0][..], &(message.0.len() as u32).to_be_bytes(), &message.0].concat())
    }

    /// Takes in one frame. True if it ends its stream.
    fn take_frame(&mut self) -> io::Result<bool> {
        let mut head = [0; 9];
        self.socket.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.socket.read_exact(&mut payload)?;
        match head[3] {
            DATA => self.data.extend(payload),
            HEADERS => self.headers.extend(self.decoder.decode(&payload).unwrap()),
            SETTINGS if head[4] == 0 => self.frame(SETTINGS, 1, &[])?,
            RESET => return Err(io::ErrorKind::ConnectionReset.into()),
            _ => {}
        }
        Ok(head[3] <= HEADERS && head[4] & END_STREAM != 0)
    }

    fn header(&self, name: &str) -> String {
        let found = self.headers.iter().find(|(found, _)| found == name.as_bytes());
        found.map(|(_, value)| percent_encoding::percent_decode(value).decode_utf8_lossy().into()).unwrap_or_default()
    }

    fn take_message(&mut self) -> Option<Message> {
        let end = 5 + u32::from_be_bytes(self.data.get(1..5)?.try_into().unwrap()) as usize;
        (end <= self.data.len()).then(|| Message(self.data.drain(..end).skip(5).collect()))
    }

    pub fn begin(&mut self, method: &str, request: &Message) {
        (self.stream, self.headers) = ((self.stream + 1) | 1, Vec::new());
        let authority = self.authority.clone();
        let pseudo = [(":method", "POST"), (":scheme", "http"), (":path", method), (":authority", &authority)];
        self.send_headers(0, &[&pseudo[..], &[("content-type", "application/grpc"), ("te", "trailers")]].concat())
            .unwrap();
        self.send(END_STREAM, request).unwrap();
    }

    /// The next message of a streaming answer.
    pub fn next_message(&mut self) -> Message {
        loop {
            match self.take_message() {
                Some(message) => return message,
                None => assert!(!self.take_frame().unwrap(), "{}", self.header("grpc-message")),
            }
        }
    }

    pub fn call(&mut self, method: &str, request: &Message) -> Result<Message, String> {
        self.begin(method, request);
        while !self.take_frame().unwrap() {}
        self.take_message().filter(|_| self.header("grpc-status") == "0").ok_or_else(|| self.header("grpc-message"))
    }

    /// Answers a client's first call, and waits for it to go.
    pub fn answer(mut socket: UnixStream, work: impl FnOnce(&str, Message) -> Message) -> io::Result<()> {
        socket.read_exact(&mut [0; PREFACE.len()])?;
        let mut client = Self { stream: 1, ..Self::new(socket, String::new())? };
        while !client.take_frame()? {}
        let reply = work(&client.header(":path"), client.take_message().unwrap());
        client.send_headers(0, &[(":status", "200"), ("content-type", "application/grpc")])?;
        client.send(0, &reply)?;
        client.send_headers(END_STREAM, &[("grpc-status", "0")])?;
        io::copy(&mut client.socket, &mut io::sink()).map(drop)
    }
}
